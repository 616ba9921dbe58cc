test('ddp_rdmap',
  executable('ddp_rdmap_test', 'faults_test.cpp', 'replay_test.cpp', 'transfer_test.cpp', override_options: joined,
    cpp_args: '-DCAPTURES="@0@"'.format(meson.current_source_dir() / 'captures'),
    dependencies: [capture, ddp_rdmap, gtest]),
  protocol: 'gtest', suite: 'unit')
