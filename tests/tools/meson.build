test('settings', executable('settings_test', 'settings_test.cpp', dependencies: [command, gtest]),
  protocol: 'gtest', suite: 'unit')
