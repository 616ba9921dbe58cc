transport_test = executable('transport_test', 'transport_test.cpp', dependencies: [transport, mpa, gtest])
test('transport', transport_test, protocol: 'gtest', suite: 'unit')

if sodium.found()
  subdir('tcpip')
endif
