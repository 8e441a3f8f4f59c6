"""The `Source` components that `data` declarations name."""
