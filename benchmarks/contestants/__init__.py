"""Each library as its own docs would use it, on its fastest transport. A module has a function for each ability."""
