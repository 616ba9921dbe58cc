ddp_rdmap_lib = static_library('ddp_rdmap',
  'endpoint.cpp',
  'exchanges.cpp',
  'faults.cpp',
  'messages.cpp',
  'receiver.cpp',
  'segment.cpp',
  'sender.cpp',
  dependencies: mpa)

ddp_rdmap = declare_dependency(link_with: ddp_rdmap_lib, dependencies: mpa)
