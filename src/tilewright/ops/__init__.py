"""The operations that programs call, from the caller's arrays to a queued launch."""
