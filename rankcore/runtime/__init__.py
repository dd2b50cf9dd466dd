"""The process: its devices, its fellow hosts, its terminal and its interrupts."""
