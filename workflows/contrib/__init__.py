"""Optional parts, for other people's tools. The engine imports none of them."""
