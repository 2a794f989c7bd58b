"""The names that C, C++ and their libraries have taken."""

import re

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile
    wchar_t while xor xor_eq
"""
_MACROS = r"NULL linux unix i386 (U?INT\w+|SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT)_(MIN|MAX|WIDTH) MICROKILN_[A-Z_]*[A-Z]"
_RESERVED = re.compile("|".join(f"{_KEYWORDS} {_MACROS}".split()))
_COMPILERS_OWN = re.compile(
    r"__[A-Za-z]\w*|_[A-Z][A-Z0-9_]+|"
    r"_(Align(as|of)|Atomic|BitInt|Bool|Complex|(Decimal|Float)\d+x?|Generic|Imaginary|Noreturn|Pragma)|"
    r"_Static_assert|_Thread_local"
)

# The headers that generated code includes, directly or through each other.
SYSTEM_HEADERS = frozenset({"arduino.h", "features.h", "stdarg.h", "stddef.h", "stdint.h", "stdio.h"})


def is_reserved(name: str) -> bool:
    """Whether it is a keyword, or a macro that generated code sees. Appending an underscore avoids the clash."""
    return bool(_RESERVED.fullmatch(name))


def is_compilers_own(name: str) -> bool:
    """Whether it looks like a compiler's own keyword or macro. Only a prefix avoids the clash."""
    return bool(_COMPILERS_OWN.fullmatch(name))
