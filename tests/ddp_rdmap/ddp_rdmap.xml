<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="34" failures="0" disabled="0" errors="0" time="0.196" timestamp="2026-12-25T13:46:56.062" name="AllTests">
  <testsuite name="Faults" tests="17" failures="0" disabled="0" skipped="0" errors="0" time="0.094" timestamp="2026-12-25T13:46:56.062">
    <testcase name="AWriteOutsideItsGrantPlacesNothingAndIsQuoted" file="../tests/ddp_rdmap/faults_test.cpp" line="48" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.062" classname="Faults" />
    <testcase name="AReadOutsideItsGrantGetsNothingAndIsQuotedWithItsRdmapHeader" file="../tests/ddp_rdmap/faults_test.cpp" line="62" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.063" classname="Faults" />
    <testcase name="AnAtomicOutsideItsGrantMisalignedOrUnknownChangesNothing" file="../tests/ddp_rdmap/faults_test.cpp" line="74" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.063" classname="Faults" />
    <testcase name="EachBadHeaderHasItsCode" file="../tests/ddp_rdmap/faults_test.cpp" line="90" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.063" classname="Faults" />
    <testcase name="ASendNeedsAReceiveEvenIfItIsEmpty" file="../tests/ddp_rdmap/faults_test.cpp" line="123" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.064" classname="Faults" />
    <testcase name="AUlpduShorterThanItsHeaderEndsTheStream" file="../tests/ddp_rdmap/faults_test.cpp" line="131" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.065" classname="Faults" />
    <testcase name="ABadCrcPlacesNothing" file="../tests/ddp_rdmap/faults_test.cpp" line="139" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.065" classname="Faults" />
    <testcase name="MoreReadsThanIrdAreRefused" file="../tests/ddp_rdmap/faults_test.cpp" line="152" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.065" classname="Faults" />
    <testcase name="ExtensionsThatAreOffAreUnexpectedOpcodes" file="../tests/ddp_rdmap/faults_test.cpp" line="162" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.065" classname="Faults" />
    <testcase name="AReadResponseMayFillOnlyItsSinkAndMustFillAllOfIt" file="../tests/ddp_rdmap/faults_test.cpp" line="170" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.066" classname="Faults" />
    <testcase name="ARegionThatGoesInMidResponseIsQuotedAsFarAsItGot" file="../tests/ddp_rdmap/faults_test.cpp" line="187" status="run" result="completed" time="0.001" timestamp="2026-12-25T13:46:56.066" classname="Faults" />
    <testcase name="APeersTerminateBlamesTheRightRequestAndIsNotAnswered" file="../tests/ddp_rdmap/faults_test.cpp" line="199" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.068" classname="Faults" />
    <testcase name="ABadLocalKeyFailsItsOwnRequestAfterTheEarlierOnes" file="../tests/ddp_rdmap/faults_test.cpp" line="216" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.068" classname="Faults" />
    <testcase name="AFailedNegotiationEndsInTheTerminateOfRfc6581" file="../tests/ddp_rdmap/faults_test.cpp" line="228" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.068" classname="Faults" />
    <testcase name="DamagedTrafficTouchesOnlyWhatWasGrantedAndCompletesEachRequestOnce" file="../tests/ddp_rdmap/faults_test.cpp" line="238" status="run" result="completed" time="0.087" timestamp="2026-12-25T13:46:56.068" classname="Faults" />
    <testcase name="SiwsMirroredTerminateBlamesTheRightRead" file="../tests/ddp_rdmap/faults_test.cpp" line="268" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.157" classname="Faults" />
    <testcase name="APeerCannotInvalidateARegionThatOtherStreamsShare" file="../tests/ddp_rdmap/faults_test.cpp" line="285" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.157" classname="Faults" />
  </testsuite>
  <testsuite name="SiwReplay" tests="3" failures="0" disabled="0" skipped="0" errors="0" time="0.003" timestamp="2026-12-25T13:46:56.157">
    <testcase name="WeftSendsWhatSiwSentInBothRoles" file="../tests/ddp_rdmap/replay_test.cpp" line="167" status="run" result="completed" time="0.002" timestamp="2026-12-25T13:46:56.157" classname="SiwReplay" />
    <testcase name="WeftRepliesAndRejectsAsSiwDid" file="../tests/ddp_rdmap/replay_test.cpp" line="187" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.160" classname="SiwReplay" />
    <testcase name="WeftGivesAndUnderstandsSiwsTerminateForAWrongStag" file="../tests/ddp_rdmap/replay_test.cpp" line="198" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.160" classname="SiwReplay" />
  </testsuite>
  <testsuite name="Transfers" tests="14" failures="0" disabled="0" skipped="0" errors="0" time="0.098" timestamp="2026-12-25T13:46:56.161">
    <testcase name="MixedTrafficArrivesIntactHoweverTheStreamIsCut" file="../tests/ddp_rdmap/transfer_test.cpp" line="57" status="run" result="completed" time="0.085" timestamp="2026-12-25T13:46:56.161" classname="Transfers" />
    <testcase name="ASendIsCutAtTheMulpduWithRisingOffsetsAndOneLastFlag" file="../tests/ddp_rdmap/transfer_test.cpp" line="62" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.246" classname="Transfers" />
    <testcase name="LargeWritesAreGatheredWithoutACopyButReadResponsesUnderCrcAreCopied" file="../tests/ddp_rdmap/transfer_test.cpp" line="83" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.246" classname="Transfers" />
    <testcase name="AResponderHoldsItsSendsUntilTheFirstFpdu" file="../tests/ddp_rdmap/transfer_test.cpp" line="104" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="OurEmptyMessagesNeverNameStagZeroAndAPeersAreNotChecked" file="../tests/ddp_rdmap/transfer_test.cpp" line="118" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="NoMoreReadsAreUnderWayThanOrdAndCompletionsKeepTheirOrder" file="../tests/ddp_rdmap/transfer_test.cpp" line="131" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="AFenceWaitsForEarlierReads" file="../tests/ddp_rdmap/transfer_test.cpp" line="146" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="SendWithInvalidateTakesEffectBeforeDelivery" file="../tests/ddp_rdmap/transfer_test.cpp" line="159" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="WriteWithImmediateIsAWriteAndThenEightBytes" file="../tests/ddp_rdmap/transfer_test.cpp" line="175" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="AtomicsShareQueue1AnswerOnQueue3AndRunAfterEarlierReads" file="../tests/ddp_rdmap/transfer_test.cpp" line="191" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="SegmentsMayComeInAnyOrderAndEvenAReadRequestMayBeCut" file="../tests/ddp_rdmap/transfer_test.cpp" line="218" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="OnlyAnUnansweredRtrIsFollowedByAnEmptyWrite" file="../tests/ddp_rdmap/transfer_test.cpp" line="236" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="TheMsnWrapsToZero" file="../tests/ddp_rdmap/transfer_test.cpp" line="247" status="run" result="completed" time="0" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
    <testcase name="AtomicsOfTwoStreamsOnOneWordLoseNoUpdate" file="../tests/ddp_rdmap/transfer_test.cpp" line="249" status="run" result="completed" time="0.011" timestamp="2026-12-25T13:46:56.247" classname="Transfers" />
  </testsuite>
</testsuites>
