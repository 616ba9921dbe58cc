transport_test = executable('transport_test', 'memory_test.cpp', 'transport_test.cpp',
  override_options: joined, dependencies: [transport, mpa, gtest])
test('transport', transport_test, protocol: 'gtest', suite: 'unit')

if sodium.found()
  subdir('tcpip')
endif
