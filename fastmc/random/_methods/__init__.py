"""The methods of `Generator`, as one mixin class for each group of distributions."""
