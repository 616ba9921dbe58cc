test('core', executable('core_test', 'core_test.cpp', 'json_test.cpp', dependencies: [core, gtest]),
  protocol: 'gtest', suite: 'unit')
