# It needs `weft run`, so test_verbs.py runs it.
verbs_test_sources = files(
  'connection_test.cpp',
  'device_test.cpp',
  'harness.cpp',
  'lifetime_test.cpp',
  'limits_test.cpp',
  'memory_test.cpp',
  'queue_test.cpp',
  'remap_test.cpp',
  'roce_test.cpp',
  'transfer_test.cpp')
executable('verbs_test', verbs_test_sources,
  override_options: joined,
  include_directories: root_include,
  dependencies: [gtest, rdmacm, threads, weftdv])
