soak_support = files('support.c')
soak_mixed = files('mixed.c')
executable('soak_node', 'node.c', 'connection.c', soak_support, dependencies: [rdmacm, ibverbs])
executable('soak_mixed', soak_mixed, soak_support, dependencies: [rdmacm, ibverbs, threads])
