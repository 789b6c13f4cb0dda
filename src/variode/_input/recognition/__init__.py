"""Everything that variode infers from an object. Each guess is reported, and an argument overrules it."""
