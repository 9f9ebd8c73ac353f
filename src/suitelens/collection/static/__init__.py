"""Static collection: compute what pytest would collect, without running project code."""
