way: 5
shot: 1
query: 15  # an episode has way x query queries, in random order
balance: balanced  # or dirichlet, or one_class
concentration: 2.0  # of the Dirichlet distribution
