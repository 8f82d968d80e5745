// qube-rt's serial bridge: between a computer's USB port and a QUBE-Servo 2 with the QFLEX 2 Embedded (SPI) panel.
// Written for an Arduino Uno. docs/bridge.md in qube-rt has the wiring and the protocol.

#include <Arduino.h>
#include <SPI.h>

const uint8_t CHIP_SELECT = 10;
const uint32_t BAUD = 500000;            // exact on a 16 MHz board
const int16_t MAX_DUTY = 417;            // in 0.1 % of 24 V, so 10 V
const uint32_t TIMEOUT_US = 50000;       // without a voltage from the host
const uint32_t REFRESH_US = 10000;       // an idle panel is told again that it is off
const uint32_t BEACON_US = 100000;       // the host sends nothing until it has heard this sketch
const uint16_t QUBE_ID = 777;

const uint8_t VERSION = 1, REQUEST_SYNC = 0xA5, REPLY_SYNC = 0x5A;
enum Kind : uint8_t { BEACON, DISABLE, ENABLE, SAMPLE, DRIVE };
enum State : uint8_t { RESTARTED, OFF, ON, TIMED_OUT, NO_PANEL, LOW_SUPPLY };

// Little-endian, as every Arduino is. Each ends in the CRC-32 of the bytes before it.
struct __attribute__((packed)) Request {
  uint8_t sync, kind;
  uint16_t sequence;
  int16_t duty;
  uint32_t checksum;
};

struct __attribute__((packed)) Reply {
  uint8_t sync, version, kind;
  uint16_t sequence;
  uint8_t state, flags;
  int16_t duty;
  uint16_t module, arm, pendulum, current;
  uint32_t microseconds, checksum;
};

State state;
bool checking;    // the host is checking the rig, so the LED stays yellow
int16_t duty;
Request request;  // the last bytes received. Any ten that make a frame count, so no lost byte shifts the next one
Reply reply;
uint16_t lastSequence;
uint32_t drivenAt, repliedAt;

// Unplugging a board that lives on USB power leaves it a millisecond or two in which to stop the motor.
// The ADC measures the chip's fixed reference against the supply, so its result rises as the supply falls.
#ifdef __AVR_ATmega328P__
uint16_t supplyAlarm;

void watchSupply() {
  ADMUX = _BV(REFS0) | 0x0E;
  ADCSRA |= _BV(ADATE) | _BV(ADSC);
}

void noteSupply() {
  const uint16_t now = ADC;
  supplyAlarm = now + now / 7;
}

bool supplyIsFailing() { return ADC > supplyAlarm; }
#else
void watchSupply() {}
void noteSupply() {}
bool supplyIsFailing() { return false; }
#endif

uint32_t checksumOf(const void *frame, uint8_t size) {
  static const uint32_t NIBBLES[16] = {
      0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4, 0x4DB26158, 0x5005713C,
      0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C, 0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
  uint32_t crc = 0xFFFFFFFF;
  for (uint8_t i = 0; i < size - sizeof crc; i++) {
    crc ^= ((const uint8_t *)frame)[i];
    crc = (crc >> 4) ^ NIBBLES[crc & 15];
    crc = (crc >> 4) ^ NIBBLES[crc & 15];
  }
  return ~crc;
}

uint16_t getWord(const uint8_t *at) { return (uint16_t)at[0] << 8 | at[1]; }

void putWord(uint8_t *at, uint16_t value) {
  at[0] = value >> 8;
  at[1] = value;
}

// One packet each way: the state goes to the motor and the LED, and fresh readings come into `reply`.
void talkToPanel() {
  const bool yellow = state == RESTARTED || (checking && (state == ON || state == OFF));
  uint8_t packet[17] = {1, 0, 0x1F};  // write the motor, its amplifier and the LED; preset no encoder
  putWord(packet + 3, (state == ON && !yellow) || state == TIMED_OUT ? 0 : 999);
  putWord(packet + 5, state == ON || yellow ? 999 : 0);
  putWord(packet + 7, state == TIMED_OUT ? 999 : 0);
  putWord(packet + 15, state == ON ? 0x8000 | (duty & 0x7FFF) : 0);

  reply.microseconds = micros();
  digitalWrite(CHIP_SELECT, LOW);
  for (uint8_t i = 0; i < sizeof packet; i++) packet[i] = SPI.transfer(packet[i]);
  digitalWrite(CHIP_SELECT, HIGH);

  reply.module = getWord(packet);
  reply.arm = getWord(packet + 3);  // the low 16 of 24 bits: the host sums differences
  reply.pendulum = getWord(packet + 6);
  reply.flags = packet[11] & 7;
  reply.current = getWord(packet + 12);
}

// Every change of state starts from 0 V.
void become(State next) {
  state = next;
  duty = 0;
  talkToPanel();
}

void answer(uint8_t kind) {
  reply.sync = REPLY_SYNC;
  reply.version = VERSION;
  reply.kind = kind;
  reply.sequence = lastSequence;
  reply.state = state;
  reply.duty = duty;
  reply.checksum = checksumOf(&reply, sizeof reply);
  // A write that blocked, because the host has stopped reading, would keep the time-out from running.
  if (Serial.availableForWrite() >= (int)sizeof reply) Serial.write((const uint8_t *)&reply, sizeof reply);
  repliedAt = micros();
}

void obey() {
  // A repeated or older frame does nothing. Turning off is always allowed, and starts the count afresh.
  const bool newer = state == RESTARTED || (int16_t)(request.sequence - lastSequence) > 0;
  if (!newer && request.kind != DISABLE) return;
  lastSequence = request.sequence;
  if (request.kind == DISABLE || request.kind == ENABLE) checking = request.duty == 1;
  switch (request.kind) {
    case DISABLE:
      become(OFF);
      return answer(DISABLE);
    case ENABLE:
      if (state == OFF || state == ON || state == TIMED_OUT) {
        noteSupply();
        drivenAt = micros();
        become(ON);
      }
      return answer(ENABLE);
    case SAMPLE:
      talkToPanel();
      return answer(SAMPLE);
    case DRIVE:
      if (state != ON) return;
      duty = constrain(request.duty, -MAX_DUTY, MAX_DUTY);
      drivenAt = micros();
      talkToPanel();
  }
}

void receive(uint8_t next) {
  uint8_t *const bytes = (uint8_t *)&request;
  memmove(bytes, bytes + 1, sizeof request - 1);
  bytes[sizeof request - 1] = next;
  if (request.sync == REQUEST_SYNC && request.checksum == checksumOf(&request, sizeof request)) obey();
}

void setup() {
  digitalWrite(CHIP_SELECT, HIGH);
  pinMode(CHIP_SELECT, OUTPUT);
  SPI.begin();
  SPI.beginTransaction(SPISettings(1000000, MSBFIRST, SPI_MODE2));
  become(RESTARTED);  // first of all: the panel may have kept a voltage through the reset
  watchSupply();
  Serial.begin(BAUD);
}

// One byte a pass, so that no flood of input can hold up the checks.
void loop() {
  const uint32_t now = micros();
  if (state == ON) {
    if (supplyIsFailing()) become(LOW_SUPPLY);
    else if (reply.module != QUBE_ID) become(NO_PANEL);
    else if (now - drivenAt >= TIMEOUT_US) become(TIMED_OUT);
  } else if (!Serial.available()) {
    if (now - reply.microseconds >= REFRESH_US) talkToPanel();
    if (now - repliedAt >= BEACON_US) answer(BEACON);
  }
  if (Serial.available()) receive(Serial.read());
}
