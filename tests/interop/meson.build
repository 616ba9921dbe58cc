executable('compare', 'compare.c', dependencies: [ibverbs, rdmacm])
