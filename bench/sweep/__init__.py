"""The cases of `op_sweep.py`. Each family takes the number of rows that sets its sizes."""
