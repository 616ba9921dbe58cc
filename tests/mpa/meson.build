test('mpa', executable('mpa_test', 'mpa_test.cpp', dependencies: [mpa, gtest]),
  protocol: 'gtest', suite: 'unit')
