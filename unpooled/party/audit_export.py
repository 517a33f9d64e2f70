from unpooled.party.audit.export import export as export
