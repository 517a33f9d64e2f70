from unpooled.party.audit.chain import VerifiedLog as VerifiedLog
from unpooled.text import printable as printable
