"""The rare-species study: its protocol, its comparison of classifiers and its report."""
