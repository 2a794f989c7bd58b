"""How far Thumb-2 instructions reach."""

MAX_OFFSET = 4095  # the largest immediate offset of a load or a store
