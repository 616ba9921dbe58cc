shared_module('count_allocations', 'count_allocations.c')
executable('waiting', 'waiting.c', include_directories: root_include, link_with: example_support,
  dependencies: [ibverbs, rdmacm, threads])
executable('poll_after_yield', 'poll_after_yield.c', include_directories: root_include, link_with: example_support,
  export_dynamic: true, dependencies: [ibverbs, rdmacm])
