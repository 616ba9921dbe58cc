roce_sources = files(
  'attributes.cpp',
  'cm_manager.cpp',
  'cm_message.cpp',
  'context.cpp',
  'endpoint.cpp',
  'icrc.cpp',
  'ip_ids.cpp',
  'packet.cpp',
  'placer.cpp',
  'requester.cpp',
  'responder.cpp',
  'unreliable.cpp',
  'wire.cpp')
roce_lib = static_library('roce', roce_sources,
  override_options: joined,
  dependencies: [core, isal])

roce = declare_dependency(link_with: roce_lib, dependencies: core)
