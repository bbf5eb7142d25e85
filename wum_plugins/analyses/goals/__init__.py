"""Goals: conversions, funnels, and the sequences that go with them."""
