import pytest

from microkiln import Pattern, get_pattern, get_patterns_with_prefix, is_constant, is_op, register_patterns, wildcard
from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.patterns import Match, Refused

GRAPH = parse_graph("""
    input %x: int8[2] q(1.0, 0)
    const %k: int8[2] q(1.0, 0) = [3, -4]
    %a: int8[2] q(1.0, 0) = ADD(%x, %k)
    %b: int8[2] q(1.0, 0) = ADD(%a, %a) {"activation": "relu"}
    %c: int8[1,2] q(1.0, 0) = RESHAPE(%b) {"shape": [1, 2]}
    %d: int8[1,2] q(1.0, 0) = ADD(%c, %b)
    output %d
""")
NODES = {node.output.name: node for node in GRAPH.nodes}
ADD, RESHAPE, ANY = is_op("ADD"), is_op("RESHAPE"), wildcard()


@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        (ADD, ["a", "b", "d"]),
        (ADD(wildcard(), is_constant()), ["a"]),
        (ADD(wildcard()), []),
        (ADD(ANY, ANY), ["b"]),
        (ADD.has_attr({"activation": "relu"}), ["b"]),
        (ADD.has_dtype("int16"), []),
        (ADD.has_shape([1, None]), ["d"]),
        (RESHAPE.has_attr({"shape": [1, 2]}), ["c"]),
        (ADD(wildcard(), is_constant()) | RESHAPE, ["a", "c"]),
        (ADD(RESHAPE, wildcard()), ["cd"]),
        (RESHAPE.optional(lambda inner: ADD(inner, wildcard())), ["c", "cd"]),
        (ADD(RESHAPE(ADD), ADD), ["bcd"]),
        (wildcard(), []),
    ],
)
def test_what_matches(expression, matches):
    found = (Pattern("p", expression).match(node, GRAPH) for node in GRAPH.nodes)
    assert ["".join(n.output.name for n in match.nodes) for match in found if isinstance(match, Match)] == matches


def test_a_match_whose_inner_value_escapes_is_refused():
    assert Pattern("p", RESHAPE(ADD)).match(NODES["c"], GRAPH) == Refused("p", "its inner value 'b' is used outside it")


def test_a_check_sees_the_named_parts_and_gives_its_reason():
    constant = is_constant()
    pattern = Pattern("p", ADD(ANY, constant), {"k": constant}, lambda match: f"k is {match.annotated['k'].values[0]}")
    assert pattern.match(NODES["a"], GRAPH) == Refused("p", "k is 3")
    assert Pattern("p", ADD, check=lambda _: False).match(NODES["a"], GRAPH) == Refused("p", "its check refused it")


def test_later_entries_win():
    first, second = Pattern("order.x", ADD), Pattern("order.x", RESHAPE)
    register_patterns([first, ("orderly.y", ADD), second])
    assert [pattern.name for pattern in get_patterns_with_prefix("order")] == ["order.x", "orderly.y", "order.x"]
    assert get_pattern("order.x") is second
    assert get_pattern("order") is None


@pytest.mark.parametrize(
    "entry", ["ADD", ("name",), ("name", "ADD"), ("name", ADD, len), ("name", ADD, {}, 3), ["name", ADD]]
)
def test_a_bad_entry_registers_nothing(entry):
    with pytest.raises(TypeError):
        register_patterns([("bad.good", ADD), entry])
    assert get_patterns_with_prefix("bad.") == []
