"""The terminal UI. It displays the fleet and asks for confirmation; all decisions are made elsewhere."""
