<?xml version="1.0" encoding="UTF-8"?>
<!-- Lets Fast DDS deliver large frames without loss, also with best-effort QoS. Load it in the CAMERA's
     process, by setting one variable to this file's path:
       Humble, Jazzy:     FASTRTPS_DEFAULT_PROFILES_FILE
       Kilted and later:  FASTDDS_DEFAULT_PROFILES_FILE
     Each process that loads it allocates its own segment in /dev/shm. 16 MiB holds two 1080p RGB frames,
     and three such processes fit in Docker's default 64 MB. For 4K frames, set segment_size to 67108864.
     The UDP transport is required to reach other machines. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_frames" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
