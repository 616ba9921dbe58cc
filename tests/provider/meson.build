shared_module('count_allocations', 'count_allocations.c')
executable('waiting', 'waiting.c', include_directories: root_include, link_with: example_support,
  dependencies: [ibverbs, rdmacm, threads])
