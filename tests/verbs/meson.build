# It needs `weft run`, so test_verbs.py runs it.
executable('verbs_test',
  'connection_test.cpp',
  'harness.cpp',
  'lifetime_test.cpp',
  'limits_test.cpp',
  'memory_test.cpp',
  'queue_test.cpp',
  'roce_test.cpp',
  'transfer_test.cpp',
  include_directories: root_include,
  dependencies: [gtest, rdmacm, threads, weftdv])
