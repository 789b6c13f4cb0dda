"""Effects inside cell types, from spots that mix several.

Shapes: n spots, K cell types, P columns of a design, A atoms (the spots of one side in one tile), G genes.
"""
