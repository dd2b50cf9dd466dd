"""UIA: one bi-encoder for keyword search, query by example and complementary items."""
