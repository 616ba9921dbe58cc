test('roce',
  executable('roce_test', 'cm_test.cpp', 'wire_test.cpp', 'rc_delivery_test.cpp', 'rc_rules_test.cpp',
    'unreliable_test.cpp', override_options: joined,
    cpp_args: '-DCAPTURES="@0@"'.format(meson.current_source_dir() / 'captures'),
    dependencies: [capture, roce, gtest]),
  protocol: 'gtest', suite: 'unit', timeout: 300)

executable('peer', 'peer.cpp', dependencies: [fmt, ibverbs, rdmacm, threads])
executable('flow', 'flow.c', soak_support,
  c_args: '-D_GNU_SOURCE', include_directories: root_include, dependencies: [rdmacm, ibverbs, threads])
