"""What this machine has: its CPU, memory, GPUs and allocator."""
