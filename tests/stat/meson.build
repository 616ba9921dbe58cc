executable('known_counts', 'known_counts.c', dependencies: [qp_pair, threads])
