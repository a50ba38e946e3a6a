"""The only code that touches cffi: libraries, the CPU probe, threads and raw memory."""
