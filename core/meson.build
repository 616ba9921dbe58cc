core_lib = static_library('core',
  'address.cpp',
  'address_space.cpp',
  'completion_queue.cpp',
  'gid_table.cpp',
  'log.cpp',
  'memory_table.cpp',
  'queue_pair.cpp',
  'receive_queue.cpp',
  'quantity.cpp',
  'setting_kinds.cpp',
  'setting_table.cpp',
  'setting_variables.cpp',
  'spelling.cpp',
  include_directories: root_include,
  dependencies: [fmt, verbs_headers])

core = declare_dependency(link_with: core_lib, include_directories: root_include,
  dependencies: [fmt, verbs_headers])
