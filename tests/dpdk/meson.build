executable('stream_pump', 'stream_pump.cpp', dependencies: transport)
