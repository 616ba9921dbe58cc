core_lib = static_library('core',
  'address.cpp',
  'log.cpp',
  include_directories: root_include,
  dependencies: [fmt, verbs_headers])

core = declare_dependency(link_with: core_lib, include_directories: root_include,
  dependencies: [fmt, verbs_headers])
