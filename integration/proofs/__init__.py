"""Long runs against the container cluster. The tests hold short forms of them."""
