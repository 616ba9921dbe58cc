ddp_rdmap_sources = files(
  'endpoint.cpp',
  'faults.cpp',
  'messages.cpp',
  'read_queues.cpp',
  'receiver.cpp',
  'segment.cpp',
  'sender.cpp')
ddp_rdmap_lib = static_library('ddp_rdmap', ddp_rdmap_sources,
  override_options: joined,
  dependencies: mpa)

ddp_rdmap = declare_dependency(link_with: ddp_rdmap_lib, dependencies: mpa)
