mpa_lib = static_library('mpa',
  'crc32c.cpp',
  'deframer.cpp',
  'framer.cpp',
  'negotiation.cpp',
  'port_mapper.cpp',
  'setup_frame.cpp',
  dependencies: [core, isal])

mpa = declare_dependency(link_with: mpa_lib, dependencies: core)
