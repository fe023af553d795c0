"""Arrays in, features out: tokens, sequence weights, COV, PRE and PLM. Also the search for homologs."""

import os

# Features are large and short-lived, so page faults would take much of the time. torch reads this as it loads.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
