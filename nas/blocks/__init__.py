"""The kinds of block that a stage can be made of, one to a file. Only building a block imports torch."""
