test('ddp_rdmap',
  executable('ddp_rdmap_test', 'faults_test.cpp', 'replay_test.cpp', 'transfer_test.cpp',
    dependencies: [ddp_rdmap, gtest, dependency('libpcap')]),
  workdir: meson.current_source_dir(), protocol: 'gtest', suite: 'unit')
