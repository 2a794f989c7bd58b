"""A Thumb or RV32 instruction, and the registers that it uses."""

import re
from dataclasses import dataclass

_REGISTER = re.compile(r"(?<![\w#])(?:[rsdat]\d{1,2}|sb|sl|fp|ip|sp|lr|ra|gp|tp)\b")
_CONDITIONS = "eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"
_CONDITIONAL_BRANCH = re.compile(rf"(b({_CONDITIONS})[uz]?|cbn?z)(\.w)?")
_WRITES_NONE = re.compile(r"v?(st|push|cmp)|cmn|tst|teq|s[bhw](sp)?$|b(l?x|eq|ne|lt|ge|gt|le)|cbn?z|tb[bh]|j(al)?r$")
_WRITES_TWO = ("smull", "umull", "smlal", "umlal", "ldrd")
_ALSO_READS = re.compile(r"[su]mlal|bfi|movt|vf[nm]|vn?ml")  # these read their destination too
_TWO_OPERAND = re.compile(r"ad[dc]|su?bc?|and|orr?|[ex]or|bic|ls[lr]|asr|ror|s[lr][la]i")  # these do with two operands


@dataclass(frozen=True)
class Instruction:
    address: int
    mnemonic: str  # for RISC-V, without the prefix of a compressed one
    operands: str

    @property
    def is_conditional_branch(self) -> bool:
        return bool(_CONDITIONAL_BRANCH.fullmatch(self.mnemonic))

    @property
    def listed_words(self) -> int:
        """The number of words in its register list."""
        registers = self.operands.partition("{")[2].split(", ")
        return sum(2 if register.startswith("d") else 1 for register in registers)

    @property
    def address_registers(self) -> list[str]:
        inside = re.search(r"[\[(].*|.*(?={)", self.operands)
        return _REGISTER.findall(inside[0]) if inside else []

    def dataflow(self) -> tuple[list[str], list[str]]:
        """The registers that it writes, and those that it reads. Flags and updates of a base are left out."""
        name, registers = self.mnemonic, _REGISTER.findall(self.operands)
        if _WRITES_NONE.match(name):
            return [], registers
        if "{" in self.operands:
            return registers[len(self.address_registers) :], self.address_registers
        count = 2 if name.startswith(_WRITES_TWO) else 1
        in_place = _ALSO_READS.match(name) or (self.operands.count(",") == 1 and _TWO_OPERAND.match(name))
        return registers[:count], registers[count:] + (registers[:count] if in_place else [])
