"""Functions of one element, alone and as the epilogues of other operators."""
