shared_module('count_allocations', 'count_allocations.c')
executable('waiting', 'waiting.c', include_directories: root_include, link_with: example_support,
  dependencies: [ibverbs, rdmacm, threads])
executable('poll_after_yield', 'poll_after_yield.c', include_directories: root_include, link_with: example_support,
  export_dynamic: true, dependencies: [ibverbs, rdmacm])
test('engine', executable('engine_test', 'engine_test.cpp', dependencies: [core, gtest]),
  protocol: 'gtest', suite: 'unit')
workers_source = files('workers.c')
executable('workers', workers_source, include_directories: root_include, link_with: example_support,
  dependencies: [ibverbs, rdmacm, threads])
