"""The p-value of a permutation test: counted from toys, or by splitting where those run out."""
