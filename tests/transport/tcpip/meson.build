test('tcpip',
  executable('tcpip_test', 'script_test.cpp', 'simulation_test.cpp', override_options: joined, dependencies: [tcpip, gtest]),
  protocol: 'gtest', suite: 'unit', timeout: 300)
