"""`python -m bookshop ISBN...` reports each invalid ISBN."""

import sys

from bookshop import isbn

invalid = [text for text in sys.argv[1:] if not isbn.is_valid(text)]
for text in invalid:
    print(f"not an ISBN: {text}")
sys.exit(1 if invalid else 0)
