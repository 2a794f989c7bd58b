"""The state's side of the generated C API."""

import subprocess

import microkiln
from microkiln.boards import find_board
from microkiln.simulator.building.toolchain import Toolchain
from tests.support.checks import STRICT_FLAGS

GRAPH = """
    graph m
    input %step: int32[2]
    state %total: int32[2] = [100, 7]
    %sum: int32[2] = DIV(%total, %step)
    output %sum
    next %total = %sum
"""
MAIN = """
#include "m.h"
static m_arena arena;
static m_state a, b;

static int step(m_state *state, int32_t by)
{
    int32_t *input = m_input(&arena, 0);
    input[0] = by, input[1] = 1;
    const int status = m_run(&arena, state);
    return status ? status : *(const int32_t *)m_output(&arena, 0);
}

#define EXPECT(found, wanted) if ((found) != (wanted)) return __LINE__
int main(void)
{
    EXPECT(step(&a, 2), MICROKILN_E_STATE);
    EXPECT(step(0, 2), MICROKILN_E_ARGUMENT);
    m_reset(&a), m_reset(&b);
    EXPECT(step(&a, 2), 50);
    EXPECT(step(&b, 10), 10);
    EXPECT(step(&a, 2), 25);
    b = a; /* it holds no pointers */
    EXPECT(step(&a, 0), MICROKILN_E_DATA);
    EXPECT(step(&a, 1), MICROKILN_E_STATE);
    EXPECT(step(&b, 5), 5);
    m_reset(&a);
    EXPECT(step(&a, 1), 100);
    return 0;
}
"""


def test_a_state_must_be_reset_first_and_after_a_failure(tmp_path):
    project = microkiln.compile(microkiln.parse_graph(GRAPH), "host", project="sources")
    (project.write(tmp_path) / "main.c").write_text(MAIN)
    sources = [path.name for path in tmp_path.glob("*.c")]
    image = Toolchain("zig", find_board("host"), STRICT_FLAGS).firmware(tmp_path, sources, None)
    assert subprocess.run([image]).returncode == 0
